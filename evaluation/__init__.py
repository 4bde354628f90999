"""Where models meet rows: scores, references, controls, relearning and the auditor."""
