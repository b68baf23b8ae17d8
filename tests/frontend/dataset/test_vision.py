import io
import pickle
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

import mindspore
from cellc.ir.errors import CellcError
from mindspore import dataset
from mindspore.dataset import transforms, vision
from mindspore.dataset.vision import Border, Inter, c_transforms, py_transforms

ROW, COLUMN, CHANNEL = np.indices((23, 30, 3))
RGB = (20 + (ROW * ROW * 3 + COLUMN * (7 + 9 * CHANNEL) + (ROW // 4 * (COLUMN // 5)) * 31) % 211).astype(np.uint8)
RGB.flags.writeable = False
PICTURE = PIL.Image.fromarray(RGB)
CORNERS, MOVED = [[0, 0], [29, 0], [29, 22], [0, 22]], [[2, 3], [27, 1], [25, 20], [1, 19]]

# What MindSpore 2.10 gives: the size, the mean and eight values.
ON_ARRAYS = [
    (vision.Resize(13), (13, 16), 125.4, [79, 160, 120, 141, 213, 98, 152, 64]),
    (vision.Resize((31, 17), Inter.NEAREST), (31, 17), 122.5, [45, 58, 181, 185, 55, 39, 156, 189]),
    (vision.Resize((31, 17), Inter.CUBIC), (31, 17), 123.9, [75, 71, 208, 186, 62, 49, 169, 189]),
    (vision.CenterCrop((12, 17)), (12, 17), 126.1, [90, 122, 175, 139, 135, 51, 180, 83]),
    (vision.CenterCrop((26, 33)), (26, 33), 99.6, [0, 198, 62, 37, 0, 32, 157, 109]),
    (vision.Pad((1, 2, 3, 4), (9, 99, 199)), (29, 34), 117.4, [199, 126, 189, 9, 159, 44, 27, 9]),
    (vision.Pad((7, 3), 0, Border.REFLECT), (29, 44), 123.4, [197, 174, 179, 75, 192, 87, 145, 133]),
    (vision.Pad(5, 0, Border.SYMMETRIC), (33, 40), 121.9, [143, 36, 143, 194, 192, 137, 29, 163]),
    (vision.Pad(5, 0, Border.EDGE), (33, 40), 122.7, [20, 36, 143, 194, 192, 137, 29, 179]),
    (vision.RandomResizedCrop(9, (9, 9), (1, 1)), (9, 9), 127.6, [205, 110, 75, 163, 139, 141, 118, 85]),
    (vision.RandomHorizontalFlip(1), (23, 30), 123.9, [87, 82, 161, 126, 82, 46, 220, 109]),
    (vision.RandomVerticalFlip(1), (23, 30), 123.9, [20, 138, 74, 65, 192, 214, 115, 67]),
    (
        vision.RandomRotation((31, 31), Inter.LINEAR, fill_value=(1, 50, 200)),
        (23, 30),
        117.8,
        [1, 12, 66, 139, 150, 85, 117, 183],
    ),
    (vision.RandomRotation((-70, -70), expand=True), (36, 32), 74.3, [0, 127, 27, 90, 0, 29, 0, 44]),
    (
        vision.RandomAffine((20, 20), None, (1.2, 1.2), (7, 7, 12, 12), Inter.CUBIC),
        (23, 30),
        124.4,
        [44, 124, 118, 107, 186, 88, 159, 150],
    ),
    (vision.Perspective(CORNERS, MOVED), (23, 30), 83.5, [0, 105, 206, 137, 157, 170, 165, 0]),
    (vision.AdjustBrightness(1.4), (23, 30), 166.1, [63, 104, 246, 249, 255, 55, 218, 202]),
    (vision.AdjustContrast(0.4), (23, 30), 123.4, [92, 103, 144, 145, 151, 89, 136, 131]),
    (vision.AdjustSaturation(1.8), (23, 30), 124.6, [54, 54, 173, 198, 233, 0, 174, 134]),
    (vision.AdjustHue(-0.31), (23, 30), 123.0, [27, 221, 179, 157, 146, 34, 223, 189]),
    (vision.AdjustGamma(0.6, 1.1), (23, 30), 175.8, [99, 134, 225, 226, 237, 91, 209, 199]),
    (vision.RandomSharpness((2.2, 2.2)), (23, 30), 124.6, [45, 73, 186, 186, 223, 0, 212, 152]),
    (vision.AutoContrast(7.3, [20, 21]), (23, 30), 125.0, [12, 54, 197, 200, 224, 4, 170, 151]),
    (vision.Equalize(), (23, 30), 127.5, [29, 63, 189, 191, 213, 24, 168, 148]),
    (vision.Invert(), (23, 30), 131.1, [210, 181, 79, 77, 63, 216, 99, 111]),
    (vision.Resize((9, 11), Inter.AREA), (9, 11), 123.9, [114, 136, 166, 125, 111, 144, 111, 153]),
    (vision.Resize(13, Inter.PILCUBIC), (13, 16), 123.9, [78, 163, 115, 146, 198, 104, 139, 81]),
    (vision.ResizedCrop(2, 3, 10, 15, 13), (13, 13), 124.5, [138, 167, 85, 188, 85, 111, 127, 114]),
    (vision.Crop((2, 3), (7, 9)), (7, 9), 126.1, [132, 95, 223, 200, 189, 123, 137, 143]),
    (vision.PadToSize((26, 35), None, 3), (26, 35), 94.7, [3, 160, 96, 92, 3, 211, 76, 197]),
    (vision.Rotate(40, Inter.CUBIC, center=(7, 9)), (23, 30), 91.6, [0, 116, 68, 100, 153, 34, 237, 0]),
    (
        vision.Affine(20, (0.1, -0.2), 1.2, (10, -5), Inter.LINEAR, 9),
        (23, 30),
        109.0,
        [33, 112, 131, 110, 164, 186, 114, 9],
    ),
    (vision.Posterize(3), (23, 30), 108.0, [32, 64, 160, 160, 192, 32, 128, 128]),
    (vision.Solarize((50, 120)), (23, 30), 154.1, [45, 181, 176, 178, 192, 39, 156, 144]),
    (vision.RandomSolarize((90, 90)), (23, 30), 81.9, [45, 74, 79, 77, 63, 39, 99, 111]),
    (vision.GaussianBlur((7, 3)), (23, 30), 124.0, [55, 87, 166, 156, 156, 134, 106, 137]),
    (vision.GaussianBlur(5, (1.0, 2.5)), (23, 30), 123.9, [53, 76, 155, 161, 142, 115, 113, 136]),
    (vision.Erase(3, 4, 10, 20, (1, 2, 3)), (23, 30), 87.4, [45, 74, 176, 1, 2, 39, 156, 144]),
    (vision.RandomColorAdjust(contrast=(1.4, 1.4)), (23, 30), 124.6, [14, 54, 197, 200, 220, 5, 169, 152]),
    (vision.ConvertColor(vision.ConvertMode.COLOR_BGR2GRAY), (23, 30), 122.9, [108, 65, 79, 194, 85, 121, 87, 170]),
]
ON_PIL = [
    (vision.Resize(13), (13, 16), 123.9, [79, 161, 120, 138, 181, 106, 138, 84]),
    (vision.Resize((31, 17), Inter.NEAREST), (31, 17), 124.3, [70, 74, 228, 192, 62, 64, 181, 205]),
    (vision.Resize((31, 17), Inter.CUBIC), (31, 17), 124.0, [73, 69, 165, 189, 59, 50, 155, 203]),
    (vision.CenterCrop((12, 17)), (12, 17), 126.3, [123, 161, 226, 196, 24, 126, 56, 58]),
    (vision.CenterCrop((26, 33)), (26, 33), 99.6, [0, 198, 62, 37, 0, 32, 157, 109]),
    (vision.Pad((1, 2, 3, 4), (9, 99, 199)), (29, 34), 117.4, [199, 126, 189, 9, 159, 44, 27, 9]),
    (vision.Pad((7, 3), 0, Border.REFLECT), (29, 44), 123.4, [197, 174, 179, 75, 192, 87, 145, 133]),
    (vision.Pad(5, 0, Border.SYMMETRIC), (33, 40), 121.9, [143, 36, 143, 194, 192, 137, 29, 163]),
    (vision.Pad(5, 0, Border.EDGE), (33, 40), 122.7, [20, 36, 143, 194, 192, 137, 29, 179]),
    (vision.RandomResizedCrop(9, (9, 9), (1, 1)), (9, 9), 126.7, [162, 113, 98, 129, 123, 149, 136, 119]),
    (vision.RandomHorizontalFlip(1), (23, 30), 123.9, [87, 82, 161, 126, 82, 46, 220, 109]),
    (vision.RandomVerticalFlip(1), (23, 30), 123.9, [20, 138, 74, 65, 192, 214, 115, 67]),
    (
        vision.RandomRotation((31, 31), Inter.LINEAR, fill_value=(1, 50, 200)),
        (23, 30),
        117.1,
        [200, 200, 66, 138, 150, 85, 117, 183],
    ),
    (vision.RandomRotation((-70, -70), expand=True), (37, 32), 72.6, [0, 71, 39, 0, 113, 0, 33, 145]),
    (
        vision.RandomAffine((20, 20), None, (1.2, 1.2), (7, 7, 12, 12), Inter.CUBIC),
        (23, 30),
        118.7,
        [65, 0, 188, 173, 187, 130, 102, 161],
    ),
    (vision.Perspective(CORNERS, MOVED), (23, 30), 84.2, [0, 117, 209, 160, 146, 160, 152, 0]),
    (vision.AdjustBrightness(1.4), (23, 30), 165.8, [63, 103, 246, 249, 255, 54, 218, 201]),
    (vision.AdjustContrast(0.4), (23, 30), 123.0, [91, 103, 144, 145, 150, 89, 136, 131]),
    (vision.AdjustSaturation(1.8), (23, 30), 124.3, [53, 54, 172, 198, 232, 0, 173, 133]),
    (vision.AdjustHue(-0.31), (23, 30), 123.3, [27, 221, 180, 157, 143, 35, 223, 189]),
    (vision.AdjustGamma(0.6, 1.1), (23, 30), 175.8, [99, 134, 225, 226, 237, 91, 209, 199]),
    (vision.RandomSharpness((2.2, 2.2)), (23, 30), 124.3, [45, 72, 185, 186, 223, 0, 212, 152]),
    (vision.AutoContrast(7.3, [20, 21]), (23, 30), 124.6, [11, 53, 198, 201, 224, 2, 170, 152]),
    (vision.Equalize(), (23, 30), 160.2, [39, 87, 253, 255, 255, 33, 228, 200]),
    (vision.Invert(), (23, 30), 131.1, [210, 181, 79, 77, 63, 216, 99, 111]),
    (vision.Resize(13, Inter.ANTIALIAS), (13, 16), 124.0, [78, 162, 113, 155, 213, 103, 136, 80]),
    (vision.Grayscale(3), (23, 30), 123.4, [34, 99, 180, 153, 141, 98, 134, 157]),
]


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(1)


def file_of(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def mapped(value, operations):
    rows = dataset.GeneratorDataset([(value,)], ["image"], shuffle=False).map(operations, "image")
    return next(rows.create_tuple_iterator(num_epochs=1, output_numpy=True))[0]


def draws(transform, image, measure, count=300):
    return np.array([measure(transform(image)) for _ in range(count)])


@pytest.mark.parametrize(("image", "table"), [(RGB, ON_ARRAYS), (PICTURE, ON_PIL)], ids=["array", "PIL"])
def test_pixels_are_mindspores(image, table):
    for transform, size, mean, values in table:
        result = pickle.loads(pickle.dumps(transform))(image)
        assert type(result) is type(image), transform
        result = np.asarray(result)
        assert result.shape[:2] == size and result.dtype == np.uint8, transform
        assert abs(result.mean() - mean) < 0.3, transform
        places = np.linspace(0, result.size - 1, 9).astype(int)[:-1] + 5
        np.testing.assert_allclose(result.ravel()[places], values, atol=1, err_msg=str(transform))


@pytest.mark.parametrize(
    "transform",
    [
        vision.Resize(13),
        vision.CenterCrop(25),
        vision.HorizontalFlip(),
        vision.Rotate(30, Inter.LINEAR),
        vision.GaussianBlur(3),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_geometry_is_the_same_for_any_channels_and_dtype(transform):
    expected = transform(RGB).astype(float)
    for change in (
        lambda image: image[..., 0],
        lambda image: image[..., :1],
        lambda image: np.tile(image, 50),
        lambda image: np.stack([image, image[..., ::-1]]),
        lambda image: image.astype(np.float32),
        lambda image: image.astype(np.int64),
    ):
        result = transform(change(RGB))
        assert result.dtype == change(RGB).dtype and result.shape == change(expected).shape
        np.testing.assert_allclose(result, change(expected), atol=1)


def test_ranges_and_layouts():
    mean, std = np.array([10, 20, 30]), np.array([2, 4, 8])
    planes = ((RGB - mean) / std).transpose(2, 0, 1)
    results = [
        (vision.Normalize(mean, std)(PICTURE), (RGB - mean) / std),
        (vision.Normalize(mean, std, is_hwc=False)(vision.HWC2CHW()(RGB)), planes),
        (mapped(RGB, [vision.Normalize(mean, std), vision.HWC2CHW()]), planes),
        (mapped(RGB[..., 0], [vision.Normalize([10], [2]), vision.HWC2CHW()]), planes[0]),
        (vision.NormalizePad(mean, std)(RGB), np.dstack([(RGB - mean) / std, 0 * RGB[..., 0]])),
        (vision.Rescale(0.5, -1)(RGB), RGB / 2 - 1),
        (vision.ToTensor()(PICTURE), RGB.transpose(2, 0, 1) / 255),
        (vision.ToTensor()(RGB[::-1, :, 0]), RGB[None, ::-1, :, 0] / 255),
    ]
    for result, expected in results:
        assert result.dtype == np.float32 and result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    swap = vision.LinearTransformation(np.array([[0, 1], [1, 0]]), np.array([1, 2]))
    assert swap(np.array([[[5, 9]]])).tolist() == [[[7, 4]]]


def test_hsv():
    colors = np.array([[[1, 0, 0], [0.25, 0.5, 0.25], [0.5, 0, 1], [0, 0, 0]]])
    hsv = vision.RgbToHsv(is_hwc=True)(colors)
    np.testing.assert_allclose(hsv, [[[0, 1, 1], [1 / 3, 0.5, 0.5], [0.75, 1, 1], [0, 0, 0]]])
    np.testing.assert_allclose(vision.HsvToRgb()(hsv.T), colors.T, atol=1e-12)
    np.testing.assert_allclose(vision.AdjustHue(1 / 3)(colors.astype(np.float32)), np.roll(colors, 1, -1), atol=1e-5)


def test_a_result_is_the_callers_own():
    image = RGB.copy()
    for transform in (
        vision.RandomHorizontalFlip(0),
        vision.Crop((0, 0), (5, 30)),
        vision.Erase(0, 0, 4, 4, inplace=True),
    ):
        transform(image)[...] = 0
    picture = vision.ToPIL()(grey := image[..., 0].copy())
    grey[...] = 0
    np.testing.assert_array_equal(image, RGB)
    np.testing.assert_array_equal(picture, RGB[..., 0])


def test_the_kind_of_image_chooses_the_library():
    resize = vision.Resize(9)
    by_opencv, by_pillow = resize(RGB), np.asarray(resize(PICTURE))
    assert np.abs(by_opencv.astype(int) - by_pillow).max() > 20
    data = np.frombuffer(file_of(PICTURE, "PNG"), np.uint8)
    for operations, expected in [
        ([vision.Decode(), resize], by_opencv),
        ([vision.Decode(to_pil=True), resize], by_pillow),
        (transforms.Compose([vision.Decode(), vision.ToPIL(), resize]), by_pillow),
        ([vision.Decode(to_pil=True), vision.Crop((0, 0), (23, 30)), resize], by_opencv),
        ([vision.Decode(), PIL.Image.fromarray, resize], by_opencv),
        ([vision.Decode(), PIL.Image.fromarray, py_transforms.Resize(9)], by_pillow),
        ([py_transforms.Decode(), c_transforms.Resize(9)], by_opencv),
        ([c_transforms.Decode(), c_transforms.Resize(9)], by_opencv),
    ]:
        np.testing.assert_array_equal(mapped(data, operations), expected)


def test_compose_gives_a_tuple_for_work_on_pil_images():
    compose = transforms.Compose([vision.CenterCrop(8), vision.ToTensor()])
    assert compose(RGB).shape == (3, 8, 8)
    assert [result.shape for result in compose(PICTURE)] == [(3, 8, 8)]
    old = [
        py_transforms.Decode(),
        py_transforms.Invert(),
        py_transforms.ToTensor(),
        py_transforms.Normalize([1, 1, 1], [1, 2, 4]),
    ]
    (result,) = pickle.loads(pickle.dumps(transforms.Compose(old)))(file_of(PICTURE, "PNG"))
    np.testing.assert_allclose(result, (-(RGB / 255) / [1, 2, 4]).transpose(2, 0, 1), atol=1e-6)


def test_several_parts():
    parts = vision.TenCrop((5, 6))(PICTURE)
    for index, expected in {1: RGB[:5, -6:], 2: RGB[-5:, :6], 4: RGB[9:14, 12:18], 5: RGB[:5, :-7:-1]}.items():
        np.testing.assert_array_equal(parts[index], expected)
    patches = vision.SlicePatches(2, 3, fill_value=7)(RGB)
    np.testing.assert_array_equal(patches[5], np.concatenate([RGB[12:, 20:], np.full((1, 10, 3), 7)]))
    np.testing.assert_array_equal(vision.SlicePatches(2, 4, vision.SliceMode.DROP)(RGB)[7], RGB[11:22, 21:28])


def test_any_file_decodes_to_rgb():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # turned by a quarter, which Decode ignores
    files = [file_of(PICTURE.convert(mode), "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    files += [file_of(PICTURE.convert(mode), "JPEG", exif=exif) for mode in ("RGB", "L", "CMYK")]
    files += [file_of(PICTURE, "GIF")]
    for data in files:
        expected = np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB"), int)
        np.testing.assert_allclose(vision.Decode()(data), expected, atol=2)
        np.testing.assert_array_equal(vision.Decode(to_pil=True)(np.frombuffer(data, np.uint8)), expected)
    jpeg = file_of(PICTURE, "JPEG")
    np.testing.assert_array_equal(vision.Decode()(jpeg[:-2]), vision.Decode()(jpeg))
    assert vision.RandomCropDecodeResize((5, 6))(jpeg).shape == (5, 6, 3)


@pytest.mark.parametrize("to_pil", [False, True])
def test_a_damaged_file_is_refused(to_pil):
    for data in b"", b"<html>", file_of(PICTURE, "JPEG")[:-100], file_of(PICTURE, "PNG")[:-100]:
        with pytest.raises(RuntimeError, match=r"Decode cannot decode \d+ bytes .* damaged"):
            vision.Decode(to_pil)(data)


def test_files_are_written_and_read(tmp_path):
    path = tmp_path / "café.png"
    vision.write_png(path, mindspore.Tensor(RGB))
    with PIL.Image.open(path) as written:
        np.testing.assert_array_equal(written, RGB)
    np.testing.assert_array_equal(vision.read_image(str(path)), RGB)
    assert vision.read_image(path, vision.ImageReadMode.GRAYSCALE).shape == (23, 30, 1)
    vision.write_jpeg(path, np.full((8, 9, 3), (200, 90, 10), np.uint8), 95)
    image = vision.Decode()(vision.read_file(path))
    np.testing.assert_allclose(image[0, 0], (200, 90, 10), atol=2)
    assert (vision.get_image_size(image), vision.get_image_num_channels(PICTURE.convert("L"))) == ([8, 9], 1)
    path.write_text("no image")
    with pytest.raises(ValueError, match=r"café\.png is no image"):
        vision.read_image(path)


def test_random_crops_reach_every_place_and_treat_columns_alike():
    places = np.dstack([ROW[..., 0], COLUMN[..., 0]]).astype(np.uint8)
    corners = draws(vision.RandomCrop((21, 28)), places, lambda part: part[0, 0])
    assert set(map(tuple, corners.tolist())) == set(np.ndindex(3, 3))
    assert set(draws(vision.RandomCrop(32, pad_if_needed=True), RGB, np.sum, 20)) == {RGB.sum()}
    for transform in vision.RandomCrop(9, 2), vision.RandomResizedCrop(9), vision.RandomHorizontalFlip():
        for _ in range(5):
            image, mask = transform(RGB, RGB[..., 1])
            np.testing.assert_allclose(image[..., 1], mask, atol=1)


def test_draws_are_spread_as_mindspores():
    places = np.dstack(np.indices((200, 250))).astype(np.uint8)
    crop = vision.RandomResizedCrop(250, interpolation=Inter.NEAREST)
    spreads = [
        (draws(crop, places, lambda part: part[-1, -1] - part[0, 0]), [141, 146]),
        (draws(vision.CutOut(10), np.ones((20, 30, 1)), lambda image: (image == 0).sum(), 1000), 46),
        (draws(vision.RandomErasing(1), np.ones((3, 40, 60)), lambda image: (image[0] == 0).any(0).sum()), 25.6),
        (draws(vision.RandomHorizontalFlip(0.8), np.eye(2), lambda image: image[0, 1]), 0.8),
        (draws(vision.RandomPerspective(prob=1.0), PIL.Image.new("L", (50, 40), 255), np.mean, 50), 141),
        (
            draws(vision.RandomLighting(0.5), np.full((1, 1, 3), 128, np.uint8), lambda image: abs(image - 128.0), 600),
            12.8,
        ),
    ]
    for values, mean in spreads:
        np.testing.assert_allclose(values.mean(0), mean, rtol=0.1)
    shifts = draws(vision.RandomAffine(0, (0.1, 0.2)), places, lambda image: 125 - image[100, 125, 1], 100)
    assert 25 <= shifts.min() < 28 and 47 < shifts.max() <= 50


def test_rand_augment_picks_among_fourteen_operations():
    singles = [vision.AutoContrast(), vision.Equalize(), vision.Posterize(6), vision.Solarize(128)]
    for sign in 1, -1:
        adjusters = vision.AdjustBrightness, vision.AdjustContrast, vision.AdjustSaturation, vision.AdjustSharpness
        singles += [adjust(1 + sign * 0.45) for adjust in adjusters] + [vision.Rotate(sign * 15)]
        shear, shift = sign * np.degrees(0.15), sign * 75 / 331
        singles += [vision.Affine(0, (0, 0), 1, pair) for pair in ((shear, 0), (0, shear))]
        singles += [vision.Affine(0, pair, 1, 0) for pair in ((shift, 0), (0, shift))]
    augment = vision.RandAugment(1, 15)
    assert {augment(RGB).tobytes() for _ in range(300)} == {RGB.tobytes(), *(one(RGB).tobytes() for one in singles)}


def test_policies():
    for augment in *map(vision.AutoAugment, vision.AutoAugmentPolicy), vision.TrivialAugmentWide():
        results = draws(augment, RGB, np.ravel, 80)
        assert results.dtype == np.uint8 and len(np.unique(results, axis=0)) > 20
    one, ten, hundred = (vision.Rescale(1, shift) for shift in (1, 10, 100))
    zero = np.zeros((1, 1))
    assert set(draws(vision.UniformAugment([one, ten, hundred]), zero, np.sum)) == {0, 1, 10, 11, 100, 101, 110}
    select = vision.RandomSelectSubpolicy([[(one, 1), (ten, 0.5)], [(hundred, 1), (one, 0)]])
    assert set(draws(select, zero, np.sum)) == {1, 11, 100}


@pytest.mark.parametrize(
    "mix",
    [
        vision.MixUpBatch(),
        vision.CutMixBatch(vision.ImageBatchFormat.NCHW),
        vision.MixUp(4, 1.0),
        vision.MixUp(4, 1.0, False),
    ],
    ids=["MixUpBatch", "CutMixBatch", "MixUp", "MixUp with the last"],
)
def test_labels_are_mixed_as_their_images(mix):
    levels, largest_shares = np.arange(4.0) * 50, []
    for turn in range(6):
        labels = np.roll(np.eye(4, dtype=np.int32), turn, 0)
        images, labels = mix(np.ones((4, 3, 10, 12)) * (labels @ levels)[:, None, None, None], labels)
        np.testing.assert_allclose(images.mean((1, 2, 3)), labels @ levels, atol=1e-4)
        largest_shares.append(labels.max(1))
    assert np.min(largest_shares) < 0.8


def test_boxes_stay_on_their_objects():
    image = np.zeros((20, 30, 3), np.uint8)
    image[4:12, 6:18] = 255
    boxes = np.array([[6, 4, 12, 8, 7]], np.float32)
    for transform in (
        vision.ResizeWithBBox((40, 15)),
        vision.RandomResizeWithBBox(40),
        vision.RandomHorizontalFlipWithBBox(1),
        vision.RandomVerticalFlipWithBBox(1),
        vision.RandomCropWithBBox(16, 1),
        vision.RandomResizedCropWithBBox(20, (0.5, 0.6)),
    ):
        result, [[x, y, width, height, label]] = transform(image, boxes)
        rows, columns = np.nonzero(result[..., 0] > 127)
        found = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(found, (x, y, x + width, y + height), atol=0.51)
        assert label == 7
    assert not vision.BoundingBoxAugment(vision.Invert(), 1)(image, boxes)[0].any()
    assert boxes.tolist() == [[6, 4, 12, 8, 7]]


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: vision.Resize(0), ValueError, "Resize needs `size` to be at least 1"),
        (lambda: vision.Resize(8, "bilinear"), TypeError, "such as Inter.NEAREST"),
        (lambda: vision.Resize(8, Inter.AREA)(PICTURE), TypeError, "a PIL image with Inter.AREA"),
        (lambda: vision.Resize(8)(RGB.ravel()), RuntimeError, r"put Decode\(\) first"),
        (lambda: vision.Resize(8)(RGB, RGB), RuntimeError, "got 2 columns"),
        (lambda: vision.Resize(8).device("Ascend"), NotImplementedError, "Ascend"),
        (lambda: vision.Decode()(RGB), TypeError, "decoded already"),
        (lambda: vision.RandomCrop(24)(RGB), RuntimeError, "cannot cut 24x24 from an image of 23x30"),
        (lambda: vision.Normalize([1, 1, 1], [1, 1, 1])(RGB.T), RuntimeError, "pass is_hwc=False"),
        (lambda: vision.Normalize([1], [0]), ValueError, "`std` to be positive"),
        (lambda: vision.Grayscale()(RGB), TypeError, "needs a PIL image"),
        (lambda: vision.Invert()(PICTURE.convert("RGBA")), RuntimeError, "mode RGBA"),
        (lambda: vision.AdjustHue(0.1)(RGB / 255), RuntimeError, "cannot work on float64"),
        (lambda: vision.ResizeWithBBox(8)(RGB, np.array([[25, 0, 9, 9]])), RuntimeError, "leaves an image"),
        (lambda: vision.MixUpBatch()(RGB[None], np.array([3])), RuntimeError, "Apply OneHot"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake()
    assert isinstance(caught.value, CellcError) and "test_vision.py" in str(caught.value)


def test_imaging_libraries_load_on_first_use():
    script = (
        "import sys, mindspore.dataset.vision as v; v.Resize(8); sys.exit('cv2' in sys.modules or 'PIL' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
