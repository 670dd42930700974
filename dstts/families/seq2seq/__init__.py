"""What Tacotron and Tacotron2 share: text, attention, the decoder loop, batches and speaking. It is no family."""
