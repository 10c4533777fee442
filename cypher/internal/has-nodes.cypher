// Whether the database contains any node.
RETURN EXISTS { () } AS found
