"""Seeded images, lists and databases for the tests of the data layers."""

import io
import struct
import zlib

import h5py
import lmdb
import numpy as np
from PIL import Image

from pycaffe_lite.formats import caffe_pb2 as pb


def noise(*shape, seed=0, dtype=np.uint8):
    top = np.iinfo(dtype).max
    return np.random.default_rng([seed, *shape]).integers(
        top, size=shape, dtype=dtype, endpoint=True
    )


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def png(samples, color_type, chunks=(), size=None):
    """A PNG written by hand, for the kinds that Pillow cannot write. `size` may lie."""
    height, width = size or samples.shape[:2]
    rows = samples.astype(samples.dtype.newbyteorder(">"))
    parts = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 8 * rows.itemsize, color_type, 0, 0, 0)),
        *chunks,
        (b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))),
        (b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in parts
    )


def write_lmdb(path, values, **options):
    """Written by py-lmdb, as a user's script would. `values` are Datums or bytes."""
    with lmdb.open(str(path), map_size=1 << 30, **options) as env, env.begin(write=True) as txn:
        for index, value in enumerate(values):
            txn.put(
                b"%08d" % index, value if isinstance(value, bytes) else value.SerializeToString()
            )
    return path


def datum(pixels, label=0):
    channels, height, width = pixels.shape
    values = {"data": pixels.tobytes()} if pixels.dtype == np.uint8 else {"float_data": pixels.flat}
    return pb.Datum(channels=channels, height=height, width=width, label=label, **values)


def write_hdf5(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **options)
    return path


def idx(array):
    sizes = struct.pack(f">{array.ndim}I", *array.shape)
    return bytes([0, 0, 8, array.ndim]) + sizes + array.tobytes()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def image_kinds():
    """A file of each kind that people have, by name."""
    samples = noise(6, 10, 3)
    samples[0, :4] = [[0], [90], [200], [255]]  # libpng treats grey pixels apart
    rgb, rgba = Image.fromarray(samples), Image.fromarray(noise(6, 10, 4))
    gray, palette = rgb.convert("L"), rgb.quantize(40)
    deep = noise(6, 10, 4, dtype=np.uint16)
    rows, columns = np.mgrid[:16, :24]
    smooth = Image.fromarray(
        np.dstack([rows * 9, columns * 7, 200 - 3 * rows - columns]).astype("u1")
    )
    cmyk = Image.merge("CMYK", [*smooth.split(), smooth.convert("L")])
    kinds = {
        "rgb.png": saved(rgb, "PNG"),
        "rgba.png": saved(rgba, "PNG"),
        "gray.png": saved(gray, "PNG"),
        "gray_alpha.png": saved(rgba.convert("LA"), "PNG"),
        "bits.png": saved(gray.convert("1"), "PNG"),
        "palette.png": saved(palette, "PNG"),
        "palette_alpha.png": saved(palette, "PNG", transparency=bytes(range(0, 200, 9))),
        "rgb_keyed.png": saved(rgb, "PNG", transparency=(90, 90, 90)),
        "gray_keyed.png": saved(gray, "PNG", transparency=90),
        "srgb.png": png(samples, 2, [(b"sRGB", b"\0")]),
        "gamma.png": png(samples, 2, [(b"gAMA", struct.pack(">I", 55556))]),
        "linear.png": png(samples, 2, [(b"gAMA", struct.pack(">I", 100000))]),
        "rotated.png": saved(rgb, "PNG", exif=oriented(6)),
        "gray16.png": png(deep[:, :, :1], 0),
        "gray_alpha16.png": png(deep[:, :, :2], 4),
        "rgb16.png": png(deep[:, :, :3], 2),
        "rgba16.png": png(deep, 6),
        "rgb.bmp": saved(rgb, "BMP"),
        "gray.bmp": saved(gray, "BMP"),
        "palette.bmp": saved(palette, "BMP"),
        "rgb.ppm": saved(rgb, "PPM"),
        "gray.pgm": saved(gray, "PPM"),
        "gray16.pgm": b"P5 10 6 65535\n" + deep[:, :, 0].astype(">u2").tobytes(),
        "rgb.tif": saved(rgb, "TIFF"),
        "rgba.tif": saved(rgba, "TIFF"),
        "gray.tif": saved(gray, "TIFF"),
        "gray16.tif": saved(Image.fromarray(deep[:, :, 0].copy()), "TIFF"),
        "palette.tif": saved(palette, "TIFF"),
        "cmyk.tif": saved(cmyk, "TIFF"),
        "rotated.tif": saved(rgb, "TIFF", exif=oriented(3)),
        "turned.tif": saved(rgb, "TIFF", exif=oriented(6)),
        "rgb.webp": saved(rgb, "WEBP", lossless=True),
        "rgba.webp": saved(rgba, "WEBP", lossless=True),
        "rgb.jpg": saved(rgb, "JPEG", subsampling=0),
        "gray.jpg": saved(gray, "JPEG"),
        "progressive.jpg": saved(rgb, "JPEG", subsampling=0, progressive=True),
        "subsampled.jpg": saved(smooth, "JPEG", quality=90),
        "cmyk.jpg": saved(cmyk, "JPEG", subsampling=0),
        "png_named.jpg": saved(rgb, "PNG"),
    }
    for turn in range(1, 9):
        kinds[f"exif{turn}.jpg"] = saved(rgb, "JPEG", subsampling=0, exif=oriented(turn))
    return kinds


def write_all(folder):
    """The inputs of the golden cases."""
    _write_images(folder)
    _write_kinds(folder)
    floats = [noise(3, 7, 9, seed=seed).astype("f4") / 7 - 9 for seed in range(4)]
    write_lmdb(folder / "floats", [datum(pixels, -i) for i, pixels in enumerate(floats)])
    both = datum(noise(3, 7, 9), 7)
    both.float_data.extend(floats[0].flat)
    write_lmdb(folder / "floats_and_bytes", [datum(noise(3, 7, 9, seed=1)), datum(floats[1]), both])
    square = pb.BlobProto(num=1, channels=3, height=17, width=17, data=noise(3 * 17 * 17) / 2)
    (folder / "square.mean").write_bytes(square.SerializeToString())
    (folder / "images.idx").write_bytes(idx(noise(13, 5, 4)))
    (folder / "labels.idx").write_bytes(idx(noise(13) % 10))
    for name, rows, dtype in (("a.h5", 5, "f8"), ("b.h5", 1, "f4"), ("c.h5", 3, ">f4")):
        datasets = {
            "data": (noise(rows, 2, 3) / 7).astype(dtype),
            "label": noise(rows),
            "ints": -noise(rows, 2, 1, 1, 2).astype("i8"),
        }
        write_hdf5(folder / name, datasets)
    (folder / "h5.txt").write_text("a.h5 b.h5\n\n  c.h5\n")


def _write_images(folder):
    (folder / "images").mkdir()
    sets = {
        "same": [(7, 9)] * 5,
        "mixed": [(7, 9), (30, 32), (5, 18), (13, 6)],
        "large": [(30, 32)] * 3,
    }
    for name, sizes in sets.items():
        files = [f"{name} {index}.png" for index in range(len(sizes))]
        for seed, (file, size) in enumerate(zip(files, sizes)):
            Image.fromarray(noise(*size, 3, seed=seed)).save(folder / "images" / file)
        labels = (3, 0, 200, -1, 70000)
        lines = [f"{file} {label}\n" for file, label in zip(files, labels)]
        (folder / f"{name}.txt").write_text("".join(lines))
    (folder / "holes.txt").write_text("same 0.png 1\nabsent.png 2\n../holes.txt 3\nsame 1.png 4\n")
    Image.fromarray(noise(30, 40, 3)).save(folder / "images" / "wide.png")
    Image.fromarray(noise(25, 11, 3)).save(folder / "images" / "tall.png")
    (folder / "windows.txt").write_text(
        "# 0\nwide.png\n3\n30\n40\n4\n"
        "1 0.9 0 0 39 29\n2 0.5 3 20 30 29\n5 0.1 10 10 14 12\n0 0.3 35 2 39 25\n"
        "# 1\ntall.png\n3\n25\n11\n3\n"
        "3 0.7 0 4 6 15\n0 0.0 5 5 5 5\n4 0.19 1 0 10 23\n"
    )


def _write_kinds(folder):
    (folder / "kinds").mkdir()
    kinds = image_kinds()
    for name, content in kinds.items():
        (folder / "kinds" / name).write_bytes(content)
        (folder / "kinds" / f"{name}.txt").write_text(f"kinds/{name} 0\n")
        write_lmdb(folder / "kinds" / f"{name}.lmdb", [pb.Datum(data=content, encoded=True)])
    (folder / "kinds.txt").write_text("\n".join(kinds))
    lossless = [name for name in kinds if not name.endswith(".jpg")]
    (folder / "lossless.txt").write_text("".join(f"{name} 1\n" for name in lossless))
