// Indexes the ids of a live graph. A query can select a full-text index by name, not a range index.
CREATE FULLTEXT INDEX __name__ FOR (e:__label__) ON EACH [e.__id__]
OPTIONS {indexConfig: {`fulltext.analyzer`: 'keyword', `fulltext.eventually_consistent`: false}}
