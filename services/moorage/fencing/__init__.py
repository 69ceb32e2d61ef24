"""The fencer, which powers silent nodes off. Only it holds their power credentials."""
