// Creates a node per concept of a model, with its ball. Centres are stored like entity vectors.
// $model (text): the model name
// $generation (integer): the generation being written
// $balls (list): the concept, centre and radius of each ball
UNWIND $balls AS ball
CREATE (c:KgdbModelConcept {
  model: $model, generation: $generation, concept: ball.concept, radius: ball.radius
})
WITH c, ball
CALL db.create.setNodeVectorProperty(c, 'centre', ball.centre)
RETURN count(*) AS written
