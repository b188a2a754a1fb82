"""What every layer shares: ids, interactions, validation and serialization. No torch."""
