"""The files of fatchord/WaveRNN, which has both a Tacotron and the vocoder. It is no family."""
