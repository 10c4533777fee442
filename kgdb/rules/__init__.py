"""Mining, applying and formatting path rules and rules with constants."""
