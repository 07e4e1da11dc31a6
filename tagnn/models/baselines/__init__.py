"""The paper's six baselines, VSTAN and sequential rules."""
