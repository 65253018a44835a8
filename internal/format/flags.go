package format

// Flags are the feature flags in a file's header. The lower 32 bits are the
// required ones, which a reader must know, and the upper 32 the optional ones,
// which it may ignore and then lose.
//
// The flags of the store as a whole are those in the meta file. A new one is
// declared here, added to knownFlags, and raised there before the first byte
// that needs it is written.
type Flags uint64

const (
	// FlagValues is required: the keys file may name a values file.
	FlagValues Flags = 1 << 0
	// FlagSealed is required: the store has a key ring, and entries and stable values
	// may be encrypted.
	FlagSealed Flags = 1 << 1
	// FlagDataKeys is required: the key ring has the form that can hold several data keys.
	FlagDataKeys Flags = 1 << 2
	// FlagLittleEndian is required: the stable keys came from raft-wal, so a number under any key
	// but raft's own has its bytes in that order.
	FlagLittleEndian Flags = 1 << 3
	// flagDoubled is required. It tells of one small file and not of the store, and so
	// is shown as ImageHeader.Doubled.
	flagDoubled Flags = 1 << 4
	// FlagNewTimeFormat is optional: the program that uses this store had a bolt
	// file in msgpack's new time format, so an export should write that.
	FlagNewTimeFormat Flags = 1 << 32
	// FlagRafts is optional: the log is raft's, though nothing else in the store may show it.
	FlagRafts Flags = 1 << 33

	knownFlags    = FlagValues | FlagSealed | FlagDataKeys | FlagLittleEndian | flagDoubled | FlagNewTimeFormat | FlagRafts
	requiredFlags = Flags(1<<32 - 1)
)

// Has reports whether every one of flags is set in f.
func (f Flags) Has(flags Flags) bool { return f&flags == flags }

// Carried returns the flags that a copy of the store takes over. The others tell
// what its files hold, and the copy raises them when it needs to.
func (f Flags) Carried() Flags { return f &^ (FlagValues | FlagSealed | FlagDataKeys) }
