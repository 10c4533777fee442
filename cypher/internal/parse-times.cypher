// An expression that converts the list `times` from ISO 8601 text to the type of the graph's times.
// $time_type (text): 'date' or 'datetime', or another value if the times are numbers
[value IN times |
  CASE $time_type WHEN 'date' THEN date(value) WHEN 'datetime' THEN datetime(value) ELSE value END]
