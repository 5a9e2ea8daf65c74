"""Runs the published detectors that have weights on a photograph, as their authors' scripts do.

Pictures are RGB bytes (H, W, 3), and boxes are xmin, ymin, xmax, ymax in their pixels.
"""

import numpy as np
from PIL import Image

import caffe
from pycaffe_lite.layers.forks.boxes import best_first, move_and_grow, overlaps, suppress

#: Where OpenCV's Haar cascade haarcascade_frontalface_default.xml finds the astronaut's face.
FACE = (177, 66, 272, 161)
#: Where `photograph` puts the code.
QR_CODE = (300, 300, 468, 468)
#: PASCAL VOC's rule for a correct detection.
LEAST_OVERLAP = 0.5
LEAST_SCORE = 0.9


def photograph():
    """scikit-image's astronaut, with a QR code on white beside her."""
    import cv2
    from skimage import data

    picture = data.astronaut().copy()
    modules = cv2.QRCodeEncoder.create().encode("Caffe")[2:-2, 2:-2]  # without their margin
    left, top, right, bottom = QR_CODE
    picture[top - 16 : bottom + 16, left - 16 : right + 16] = 255
    code = Image.fromarray(modules).resize((right - left, bottom - top), Image.NEAREST)
    picture[top:bottom, left:right] = np.array(code)[..., None]
    return picture


def overlap(box, truth):
    return float(overlaps(np.float32([box]), np.float32([truth]))[0, 0])


def _load(zoo, stem):
    return caffe.Net(zoo / f"{stem}.prototxt", zoo / f"{stem}.caffemodel", caffe.TEST)


def _resized(picture, width, height, box=None):
    image = Image.fromarray(picture)
    image = image if box is None else image.crop([round(float(side)) for side in box])
    return np.float32(image.resize((width, height), Image.BILINEAR))


def _run(net, batch):
    net.blobs[net.inputs[0]].reshape(*np.shape(batch))
    return net.forward(**{net.inputs[0]: np.float32(batch)})


def wechat_qr(zoo, picture):
    """The best box and its score."""
    grey = _resized(picture, 384, 384).mean(axis=2) / 255
    (rows,) = _run(_load(zoo, "wechat-qr/detect"), grey[None, None]).values()
    _, _, score, *box = rows[0, 0, 0]
    return np.array(box) * np.tile(picture.shape[1::-1], 2), score


def ultraface(zoo, picture):
    """The net gives offsets for SSD's kind of priors, which its script makes itself."""
    pixels = (_resized(picture, 320, 240) - 127) / 128
    tops = _run(_load(zoo, "ultraface-slim/slim-320"), [pixels.transpose(2, 0, 1)])
    priors = []
    for stride, sides in {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}.items():
        rows, columns = -(-240 // stride), -(-320 // stride)
        for row, column, index in np.ndindex(rows, columns, len(sides)):
            centre = np.array([(column + 0.5) / columns, (row + 0.5) / rows])
            half = sides[index] / np.array([320, 240]) / 2
            priors.append([*(centre - half), *(centre + half)])
    scores = tops["scores"].reshape(-1, 2)[:, 1]
    boxes = move_and_grow(np.array(priors), tops["boxes"].reshape(-1, 4) * (0.1, 0.1, 0.2, 0.2))
    return boxes[scores.argmax()] * np.tile(picture.shape[1::-1], 2), scores.max()


def mtcnn(zoo, picture):
    """The first net proposes boxes at several scales, and two more sift and refine them."""

    def prepared(width, height, box=None):  # trained in MATLAB, so x comes before y
        return ((_resized(picture, width, height, box) - 127.5) / 128).transpose(2, 1, 0)

    def sifted(boxes, scores, moves):
        order = best_first(scores, 32)
        boxes = (boxes + moves * np.tile(boxes[:, 2:] - boxes[:, :2], 2))[order]
        kept = suppress(boxes, 0.7)
        return boxes[kept], scores[order][kept]

    first, found = _load(zoo, "mtcnn/det1"), []
    for scale in 0.25 * 0.7 ** np.arange(5):
        tops = _run(first, [prepared(*(int(side * scale) for side in picture.shape[1::-1]))])
        corners = 2 * np.indices(tops["prob1"].shape[2:]).reshape(2, -1).T
        boxes = np.hstack([corners, corners + 12]) / scale
        found.append(
            (boxes, tops["prob1"][0, 1].flatten(), tops["conv4-2"].reshape(4, -1).T.copy())
        )
    boxes, scores = sifted(*map(np.concatenate, zip(*found)))
    for stem, side, moves in ("mtcnn/det2", 24, "conv5-2"), ("mtcnn/det3", 48, "conv6-2"):
        tops = _run(_load(zoo, stem), [prepared(side, side, box) for box in boxes])
        boxes, scores = sifted(boxes, tops["prob1"][:, 1], tops[moves])
    return boxes[0], scores[0]


#: Each detector, and what it must find.
DETECTORS = {
    "mtcnn": (mtcnn, FACE),
    "ultraface": (ultraface, FACE),
    "wechat-qr": (wechat_qr, QR_CODE),
}
