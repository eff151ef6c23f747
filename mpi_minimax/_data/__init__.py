"""From files to each agent's rows."""
