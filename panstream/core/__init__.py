"""All that the privacy guarantee rests on. It imports nothing else of ours; see PROOF.md."""
