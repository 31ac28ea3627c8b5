"""Update rules, and the one driver that runs them."""
