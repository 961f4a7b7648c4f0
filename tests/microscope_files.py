"""Minimal CZI, LIF and OME-Zarr files, written from the formats' descriptions."""

import struct

import imagecodecs
import numpy as np
import zarr

CZI_XML = """<ImageDocument><Metadata><Information>
<Instrument><Objectives>
  <Objective Id="Objective:0"><LensNA>0.3</LensNA></Objective>
  <Objective Id="Objective:1"><LensNA>1.2</LensNA><Immersion>Water</Immersion></Objective>
</Objectives></Instrument>
<Image>
  <ObjectiveSettings><ObjectiveRef Id="Objective:1"/></ObjectiveSettings>
  <Dimensions><Channels>
    <Channel Name="EGFP"><EmissionWavelength>509</EmissionWavelength>
      <AcquisitionMode>LaserScanningConfocalMicroscopy</AcquisitionMode>
      <PinholeSizeAiry>0.8</PinholeSizeAiry></Channel>
    <Channel Name="Bright"><IlluminationType>Transmitted</IlluminationType></Channel>
  </Channels></Dimensions>
</Image></Information>
<Scaling><Items>
  <Distance Id="X"><Value>1E-07</Value></Distance><Distance Id="Y"><Value>1E-07</Value></Distance>
  <Distance Id="Z"><Value>3E-07</Value></Distance>
</Items></Scaling></Metadata></ImageDocument>"""

LIF_CONFOCAL = """<ATLConfocalSettingDefinition NumericalAperture="1.4" RefractionIndex="1.518"
  PinholeAiry="1.5"><Spectro><MultiBand Channel="1" LeftWorld="430" RightWorld="470"/>
  <MultiBand Channel="2" LeftWorld="600" RightWorld="790"/></Spectro></ATLConfocalSettingDefinition>
<LDM_Block_Sequential><LDM_Block_Sequential_List>
  <ATLConfocalSettingDefinition><Detector Channel="1" IsActive="0"/>
    <Detector Channel="2" IsActive="1"/></ATLConfocalSettingDefinition>
  <ATLConfocalSettingDefinition><Detector Channel="1" IsActive="1"/></ATLConfocalSettingDefinition>
</LDM_Block_Sequential_List></LDM_Block_Sequential>"""
LIF_CAMERA = """<ATLCameraSettingDefinition NumericalAperture="0.8" Immersion="DRY">
  <WideFieldChannelInfo ContrastingMethodName="FLUO" EmissionWavelength="525"/>
  <WideFieldChannelInfo ContrastingMethodName="TL-BF" EmissionWavelength="0"/>
</ATLCameraSettingDefinition>"""


def write_czi(path, scenes, xml=CZI_XML, is_compressed=False):
    """``scenes`` are C×Z×Y×X arrays of uint16, which lie far apart on the stage."""

    def pack_segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    header_size, body, entries = 32 + 512, b"", []
    for index, scene in enumerate(scenes):
        for channel, depth in np.ndindex(scene.shape[:2]):
            extents = {"X": (10**5 * index, scene.shape[3]), "Y": (0, scene.shape[2])}
            extents |= {"Z": (depth, 1), "C": (channel, 1), "S": (index, 1)}
            position, compression = header_size + len(body), 6 * is_compressed
            entry = struct.pack("<2siqii6xi", b"DV", 1, position, 0, compression, len(extents))
            for axis, (start, size) in extents.items():
                entry += struct.pack("<4siifi", axis.encode(), start, size, 0, size)
            data = scene[channel, depth].tobytes()
            if is_compressed:
                data = b"\3\1\1" + imagecodecs.zstd_encode(data[::2] + data[1::2])
            prefix = (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0")
            body += pack_segment(b"ZISRAWSUBBLOCK", prefix + data)
            entries.append(entry)
    text = xml.encode()
    metadata = pack_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(text)) + text)
    directory = pack_segment(
        b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries)
    )
    position = header_size + len(body)
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, position + len(metadata), position, 0, 0)
    path.write_bytes(pack_segment(b"ZISRAWFILE", header.ljust(512)) + body + metadata + directory)


def write_lif(path, series, hardware=LIF_CONFOCAL):
    """``series`` are Z×C×Y×X arrays of uint16, with voxels of 300×100×100 nm."""
    elements, blocks = "", b""
    for index, pixels in enumerate(series):
        channels = "".join(
            '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
            'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" BitInc="0" '
            f'BytesInc="{channel * pixels.strides[1]}"/>'
            for channel in range(pixels.shape[1])
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{number}" NumberOfElements="{pixels.shape[axis]}" '
            f'Origin="0" Length="{step * (pixels.shape[axis] - 1)}" Unit="m" BitInc="0" '
            f'BytesInc="{pixels.strides[axis]}"/>'
            for number, axis, step in ((1, 3, 1e-7), (2, 2, 1e-7), (3, 0, -3e-7))
        )
        name = f"MemBlock_{index}"
        elements += (
            f'<Element Name="Series{index}"><Data><Image><ImageDescription><Channels>{channels}'
            f"</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>"
            f'<Attachment Name="HardwareSetting">{hardware}</Attachment></Image></Data>'
            f'<Memory Size="{pixels.nbytes}" MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, pixels.nbytes, 0x2A, len(name))
        blocks += name.encode("utf-16-le") + pixels.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)


def write_ome_zarr(path, pixels, version="0.4"):
    """``pixels`` are T×C×Z×Y×X, with voxels of 300×100×100 nm."""
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    transformations = [
        {"type": "scale", "scale": [1, 1, 0.3, 0.1, 0.1]},
        {"type": "translation", "translation": [0, 0, 5, 10, 20]},
    ]
    datasets = [{"path": "s0", "coordinateTransformations": transformations}]
    multiscale = {"axes": axes, "datasets": datasets, "name": "cells"}
    omero = {"channels": [{"label": f"dye {index}"} for index in range(pixels.shape[1])]}
    attributes = {"multiscales": [multiscale | {"version": version}], "omero": omero}
    if version == "0.5":
        attributes = {"ome": {"version": version, "multiscales": [multiscale], "omero": omero}}
    group = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)
    group.attrs.update(attributes | {"project": "mitosis"})
    group.create_array("s0", data=pixels, chunks=(1, 1, 4, 512, 512))
