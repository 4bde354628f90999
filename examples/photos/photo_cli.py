"""Train and test the photo classifier.

python photo_cli.py fit --config photos.yaml --data.root images --trainer.default_root_dir runs
python photo_cli.py test --config photos.yaml --data.root images --ckpt_path path/to/best.ckpt
"""

from lightning.pytorch.cli import LightningCLI
from photo_data import PhotoData
from photo_model import PhotoClassifier


def cli_main():
    LightningCLI(PhotoClassifier, PhotoData)


if __name__ == "__main__":
    cli_main()
