"""Live graphs: reading a user's property graph in place, and locating its nodes again."""
