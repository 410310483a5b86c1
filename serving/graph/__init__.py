"""The exported graph: parse, score, apply the rules, take the top k."""
