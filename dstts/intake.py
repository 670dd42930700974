"""Reading and checking a run's data, before any model is built."""

from dstts import files
from dstts.checkpoint import Checkpoint
from dstts.config.schema import Config
from dstts.data.dataset import Dataset, make_dataset, read_listings
from dstts.families import Assets, family_named
from dstts.spec import Corpus
from dstts.train.console import Console


def read_data(config: Config, checkpoint: Checkpoint | None) -> tuple[Assets, Dataset, Corpus]:
    family, listings = family_named(config.family), read_listings(config.data)
    assets = family.assets(config, listings.training_clips, checkpoint.assets() if checkpoint else {})
    dataset = make_dataset(listings, config.data, family.objection(config, assets))
    return assets, dataset, dataset.corpus()


def describe_data(config: Config, assets: Assets, dataset: Dataset, console: Console, writer: bool) -> None:
    minutes = sum(clip.audio.seconds for clip in dataset.training) / 60
    held_out = len(dataset.clips) - dataset.training_clips
    console.say(f"{dataset.training_clips} clips ({minutes:.1f} minutes) to train on, {held_out} held out")
    report = config.run_dir / "rejected.txt"
    if writer:
        files.remove(report)
    if dataset.rejected:
        console.warn(f"{len(dataset.rejected)} row(s) are left out, all listed in {report}. {dataset.rejected[0]}")
        if writer:
            files.write_bytes(report, "".join(f"{row}\n" for row in dataset.rejected).encode())
    for warning in family_named(config.family).notes(config, assets):
        console.warn(warning)
