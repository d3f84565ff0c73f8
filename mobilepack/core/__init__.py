"""Value types, protocols and process helpers that every other part shares. Imports no framework."""
