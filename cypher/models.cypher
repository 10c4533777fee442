// The published models, with their state, metrics and vector property.
MATCH (m:KgdbModel)
RETURN m.name AS name, m.graph AS graph, m.model AS model, m.state AS state, m.links AS links,
       m.vectors AS vectors, coalesce(m.concepts, 0) AS concepts,
       m.vector_property AS vector_property, m.vector_index AS vector_index,
       m.filling_index AS filling_index,
       coalesce(m.operator, 'none') <> 'none' AS live_completion,
       m.metrics AS metrics, m.probability_note AS probability_note
ORDER BY name
