// The relationship types that are recognised as instanceOf and as subClassOf.
// The other hierarchy queries take these two lists, in which neo4j:label denotes node labels.
CALL () {
  CALL db.relationshipTypes() YIELD relationshipType
  RETURN relationshipType AS type
  UNION
  CALL db.labels() YIELD label
  WHERE label <> 'Entity' AND NOT label =~ 'Kgdb(_.*|Entity|Relation|Graph|Model.*)'
  RETURN 'neo4j:label' AS type
}
WITH type ORDER BY type
WITH collect(type) AS types,
     '(wdt?(:|__)|ns\\d+__|https?://www\\.wikidata\\.org/(prop/direct|entity)/)?' AS wikidata
RETURN [type IN types WHERE type =~ '<?(' +
         '(rdf(:|__)|https?://www\\.w3\\.org/1999/02/22-rdf-syntax-ns#)type|' +
         wikidata + 'P31|(?i:instance[ _-]?of)|neo4j:label)>?'
       ] AS instance_of,
       [type IN types WHERE type =~ '<?(' +
         '(rdfs(:|__)|https?://www\\.w3\\.org/2000/01/rdf-schema#)subClassOf|' +
         '(skos(:|__)|https?://www\\.w3\\.org/2004/02/skos/core#)?broader|' +
         '(n4sch__|neo4j://graph\\.schema#)?SCO|' +
         wikidata + 'P279|(?i:sub[ _-]?class[ _-]?of))>?'
       ] AS subclass_of
