"""`mindspore.dataset`: pipelines that read, transform and batch rows of NumPy arrays."""

from .annotated import CelebADataset, CocoDataset, ManifestDataset, VOCDataset
from .batching import BatchInfo
from .config import ErrorSamplesMode
from .corpora import (
    AGNewsDataset,
    AmazonReviewDataset,
    DBpediaDataset,
    IMDBDataset,
    PennTreebankDataset,
    SogouNewsDataset,
    WikiTextDataset,
    YahooAnswersDataset,
    YelpReviewDataset,
)
from .images import (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    ImageFolderDataset,
    KMnistDataset,
    MnistDataset,
)
from .iterators import DictIterator, Iterator, TupleIterator
from .pipeline import (
    BatchDataset,
    BucketBatchByLengthDataset,
    ConcatDataset,
    Dataset,
    FilterDataset,
    MapDataset,
    PaddedBatchDataset,
    ProjectDataset,
    RenameDataset,
    RepeatDataset,
    ShuffleDataset,
    SkipDataset,
    TakeDataset,
    ZipDataset,
)
from .pipeline import zip_datasets as zip
from .records import CSVDataset, MindDataset, TextFileDataset
from .samplers import (
    BuiltinSampler,
    DistributedSampler,
    IterSampler,
    PKSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Shuffle,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from .schema import Schema
from .sources import GeneratorDataset, MappableDataset, NumpySlicesDataset, PaddedDataset, SourceDataset
from .synthetic import FakeImageDataset, RandomDataset
from .tfrecord import TFRecordDataset

# Scripts name these in annotations and in `isinstance`.
AudioBaseDataset = TextBaseDataset = UnionBaseDataset = VisionBaseDataset = Dataset

__all__ = [
    "AGNewsDataset",
    "AmazonReviewDataset",
    "AudioBaseDataset",
    "BatchDataset",
    "BatchInfo",
    "BucketBatchByLengthDataset",
    "BuiltinSampler",
    "CSVDataset",
    "CelebADataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CocoDataset",
    "ConcatDataset",
    "DBpediaDataset",
    "Dataset",
    "DictIterator",
    "DistributedSampler",
    "ErrorSamplesMode",
    "FakeImageDataset",
    "FashionMnistDataset",
    "FilterDataset",
    "GeneratorDataset",
    "IMDBDataset",
    "ImageFolderDataset",
    "IterSampler",
    "Iterator",
    "KMnistDataset",
    "ManifestDataset",
    "MapDataset",
    "MappableDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "PaddedBatchDataset",
    "PaddedDataset",
    "PennTreebankDataset",
    "ProjectDataset",
    "RandomDataset",
    "RandomSampler",
    "RenameDataset",
    "RepeatDataset",
    "Sampler",
    "Schema",
    "SequentialSampler",
    "Shuffle",
    "ShuffleDataset",
    "SkipDataset",
    "SogouNewsDataset",
    "SourceDataset",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TFRecordDataset",
    "TakeDataset",
    "TextBaseDataset",
    "TextFileDataset",
    "TupleIterator",
    "UnionBaseDataset",
    "VOCDataset",
    "VisionBaseDataset",
    "WeightedRandomSampler",
    "WikiTextDataset",
    "YahooAnswersDataset",
    "YelpReviewDataset",
    "ZipDataset",
    "zip",
]
