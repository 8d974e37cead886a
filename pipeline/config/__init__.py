"""From the words of a command and the YAML files behind them to typed specs."""
