from pathlib import Path

import lightning as L
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder


class PhotoData(L.LightningDataModule):
    """Photos in root/train/<class> and root/test/<class>."""

    def __init__(
        self,
        root: str,
        image_size: int = 64,
        batch_size: int = 32,
        val_fraction: float = 0.15,
        split_seed: int = 0,
        num_workers: int = 0,
    ):
        super().__init__()
        self.save_hyperparameters()
        size = (image_size, image_size)
        to_tensor = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
        self.train_transform = transforms.Compose(
            [
                transforms.Resize(size),
                transforms.RandomCrop(size, padding=image_size // 8, padding_mode="reflect"),
                transforms.RandomHorizontalFlip(),
                *to_tensor,
            ]
        )
        self.eval_transform = transforms.Compose([transforms.Resize(size), *to_tensor])

    def setup(self, stage=None):
        root = Path(self.hparams.root)
        if stage in ("fit", "validate", None):
            augmented = ImageFolder(root / "train", self.train_transform)
            plain = ImageFolder(root / "train", self.eval_transform)
            generator = torch.Generator().manual_seed(self.hparams.split_seed)
            order = torch.randperm(len(plain), generator=generator).tolist()
            n_val = int(len(order) * self.hparams.val_fraction)
            self.train_set = Subset(augmented, order[n_val:])
            self.val_set = Subset(plain, order[:n_val])
        if stage in ("test", None):
            self.test_set = ImageFolder(root / "test", self.eval_transform)

    def _loader(self, dataset, shuffle=False):
        return DataLoader(
            dataset,
            batch_size=self.hparams.batch_size,
            shuffle=shuffle,
            num_workers=self.hparams.num_workers,
        )

    def train_dataloader(self):
        return self._loader(self.train_set, shuffle=True)

    def val_dataloader(self):
        return self._loader(self.val_set)

    def test_dataloader(self):
        return self._loader(self.test_set)
