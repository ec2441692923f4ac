"""What a prediction holds beside its speeds: memory, waiting times, assumptions and warnings."""
