package format

// ImageHeaderSize is what an image adds to its payload.
const ImageHeaderSize = 52

// Magic tells the small files apart.
type Magic string

// The small files.
const (
	MetaMagic    Magic = "lowtideM"
	KeysMagic    Magic = "lowtideK"
	HistoryMagic Magic = "lowtideC"
	ClockMagic   Magic = "lowtideT"
)

// ImageHeader starts each of the images in a small file.
type ImageHeader struct {
	Flags      Flags
	Store      uint64 // the store's ID
	Generation uint64
	Doubled    bool  // the file has four images, and not two
	Capacity   int64 // the room of each
	Length     int64 // of the payload
	Sum        uint32
}

// Images is how many the file has.
func (h ImageHeader) Images() int {
	if h.Doubled {
		return 4
	}
	return 2
}

// FileSize is the size that the file should have.
func (h ImageHeader) FileSize() int64 { return int64(h.Images()) * h.Capacity }

// AppendImage encodes a whole image. It sets h's Length and Sum itself.
func AppendImage(b []byte, magic Magic, h ImageHeader, payload []byte) []byte {
	if h.Doubled {
		h.Flags |= flagDoubled
	}
	start := len(b)
	b = appendPreamble(b, string(magic), h.Flags)
	b = le.AppendUint32(b, uint32(h.Capacity))
	b = le.AppendUint64(b, h.Store)
	b = le.AppendUint64(b, h.Generation)
	b = le.AppendUint32(b, uint32(len(payload)))
	b = le.AppendUint32(b, Sum(0, payload))
	return append(appendSum(b, start, 0), payload...)
}

// DecodeImageHeader decodes the start of an image.
func DecodeImageHeader(b []byte, magic Magic) (ImageHeader, error) {
	c, ok := checkSum(b, ImageHeaderSize, 0)
	if !ok {
		return ImageHeader{}, ErrInvalid
	}
	flags, err := c.preamble(string(magic))
	if err != nil {
		return ImageHeader{}, err
	}
	h := ImageHeader{
		Flags: flags &^ flagDoubled, Doubled: flags.Has(flagDoubled),
		Capacity: int64(c.u32()), Store: c.u64(), Generation: c.u64(), Length: int64(c.u32()), Sum: c.u32(),
	}
	if h.Capacity%BlockSize != 0 || ImageHeaderSize+h.Length > h.Capacity {
		return ImageHeader{}, ErrInvalid
	}
	return h, nil
}
