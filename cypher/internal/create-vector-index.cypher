// Creates the vector index of a model.
// $settings (map): the dimensions, similarity function and quantisation
CREATE VECTOR INDEX __name__ FOR (e:__label__) ON (e.__property__) OPTIONS {indexConfig: $settings}
