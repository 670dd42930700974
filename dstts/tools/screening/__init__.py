"""Screen clips for other speakers, music and noise.

`profile` measures a clip, and the other modules draw conclusions from those measurements. Where a voice could be either
the main speaker or a guest, the clip is kept. Music is not looked for behind reverberant speech.
"""
