// Whether a model's nodes store their ids. False for a live graph published without vectors.
// $model (text): the model name
MATCH (m:KgdbModel {name: $model})
RETURN m.is_live IS NULL OR m.id_property IS NOT NULL AS has_ids
