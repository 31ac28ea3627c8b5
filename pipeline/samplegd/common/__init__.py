"""What every layer may use: compiling, hiding secrets, and reading YAML."""
