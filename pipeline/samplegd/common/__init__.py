"""What every layer may use: compiling, hiding secrets, reading YAML, and wording numbers."""
