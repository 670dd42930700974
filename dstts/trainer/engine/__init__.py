"""Run one component on one rank, under ZeRO or data-parallel, with its optimizer and its numerical precision."""
