"""What the providers' MoE layers share. A pair is a token with one of its experts."""
