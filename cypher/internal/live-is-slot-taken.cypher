// Whether any node has a model's vector label or properties without kgdb having written them.
// $is_claimed (boolean): whether a model owns them, in which case kgdb wrote the label
RETURN EXISTS {
  MATCH (n)
  WHERE CASE WHEN n:__label__ THEN NOT $is_claimed
             ELSE n.__property__ IS NOT NULL OR n.__id__ IS NOT NULL END
} AS taken
