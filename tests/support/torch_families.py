"""Small PyTorch nets of the kinds that no model library has. Importing it needs PyTorch."""

import torch
from torch import nn
from torch.nn import functional as F


def block(inputs, outputs, kernel=3, stride=1, activation=nn.SiLU):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class UNet(nn.Module):
    """Each way up is another: transposed, bilinear, with fixed corners, and nearest."""

    def __init__(self):
        super().__init__()
        self.downs = nn.ModuleList(block(n, 4, activation=nn.ReLU) for n in (3, 4, 4, 4, 4))
        self.ups = nn.ModuleList(
            [
                nn.ConvTranspose2d(4, 4, 3, 2, 1, output_padding=1),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
                nn.Upsample(scale_factor=2),
            ]
        )
        self.joins = nn.ModuleList(block(8, 4, activation=nn.LeakyReLU) for _ in self.ups)
        self.head = nn.Conv2d(4, 2, 1)

    def forward(self, x):
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, join in zip(self.ups, self.joins):
            x, skip = up(x), skips.pop()
            rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
            x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
            x = join(torch.cat([skip, x], 1))
        return self.head(x).softmax(1)


class Yolo(nn.Module):
    """YOLOv5's Focus, YOLOv8's C2f and SPPF, YOLOv3-tiny's pooling, and both kinds of head."""

    def __init__(self):
        super().__init__()
        self.stem, self.down = block(12, 8), block(8, 8, stride=2, activation=nn.Mish)
        self.enter, self.inner, self.leave = block(8, 8, 1), block(4, 4), block(12, 8, 1)
        self.pyramid = block(24, 8, 1)
        self.anchored, self.free = nn.Conv2d(16, 3 * 6, 1), nn.Conv2d(8, 4 * 4 + 2, 1)

    def forward(self, x):
        cells = x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]
        fine = self.stem(torch.cat(cells, 1))
        kept, half = self.enter(self.down(fine)).chunk(2, 1)
        x = self.leave(torch.cat([kept, half, half + self.inner(half)], 1))
        pools = F.max_pool2d(x, 5, 1, 2), F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 2, 1)
        x = self.pyramid(torch.cat([x, *pools], 1))
        head = self.anchored(torch.cat([F.interpolate(x, scale_factor=2.0), fine], 1))
        images, _, height, width = head.shape
        head = head.view(images, 3, 6, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        sides, scores = self.free(x).flatten(2).split([16, 2], 1)
        sides = sides.view(images, 4, 4, -1).transpose(2, 1).softmax(1)
        return head, sides, scores.sigmoid()


class Embedder(nn.Module):
    """A face net, with CBAM's two gates."""

    def __init__(self):
        super().__init__()
        self.stem = block(3, 8, stride=2, activation=lambda: nn.PReLU(8))
        self.channels, self.cells = nn.Linear(8, 8), nn.Conv2d(2, 1, 7, padding=3)
        self.head = nn.Sequential(
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(32, 16),
            nn.BatchNorm1d(16),
        )

    def forward(self, x):
        x = self.stem((x - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)) / 0.25)
        gate = self.channels(x.mean((2, 3))) + self.channels(x.amax((2, 3)))
        x = x * gate.sigmoid()[:, :, None, None]
        x = x * self.cells(torch.cat([x.mean(1, True), x.max(1, True)[0]], 1)).sigmoid()
        return F.normalize(self.head(x)), F.normalize(x)


class Painter(nn.Module):
    """The parts of nets for style transfer and super-resolution."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.ReflectionPad2d(2),
            nn.Conv2d(3, 8, 5, 2),
            nn.InstanceNorm2d(8, affine=True),
            nn.ELU(),
            nn.ReplicationPad2d(1),
            nn.Conv2d(8, 12, 3),
            nn.GroupNorm(3, 12),
            nn.Hardswish(),
            nn.PixelShuffle(2),
            nn.Tanh(),
        )

    def forward(self, x):
        return (self.layers(x) + x).clamp(0, 1)
