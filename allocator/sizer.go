package allocator

import (
	"time"

	"github.com/lowtide/lowtide/internal/format"
)

// MinSize is the size of the smallest segment.
const MinSize = 64 << 10

// A segment that fills within quick is followed by a larger one. One that takes
// longer than slow is followed by one half as large.
const (
	quick = 5 * time.Second
	slow  = time.Minute
)

// Growth ends once a segment holds so many appends that rolls are rare, and the
// log has few segments. Larger files would only be more to fill before dead ones
// come back.
const (
	enoughCommits  = 512
	enoughSegments = 4
)

// Log is what the size of a segment depends on, besides the pace.
type Log struct {
	Bytes      int64 // of the live entries
	Checkpoint int64 // its size
}

// LeastSize is the smallest size for a segment that starts with a checkpoint of
// the given size, whatever the pace and the limit. A checkpoint lists every
// segment, so a long log of small ones would come to hold little else.
func LeastSize(checkpoint int64) int64 {
	return max(MinSize, format.RoundUp(8*checkpoint, format.BlockSize))
}

// sizer decides how large files are, so that a busy store rolls seldom and a
// quiet one takes little room.
type sizer struct {
	target     int64
	checkpoint int64
	last       time.Time // when a file was last taken; zero if target was just set
}

// size is the size of the next file.
func (s *sizer) size(limit int64) int64 {
	largest := limit / format.BlockSize * format.BlockSize
	return max(LeastSize(s.checkpoint), min(format.RoundUp(s.target, format.BlockSize), largest))
}

// taken notes that the writer took a file for a write of need bytes.
func (s *sizer) taken(now time.Time, need int64, log Log, limit int64) {
	s.checkpoint = log.Checkpoint
	switch size := s.size(limit); {
	case s.hurried(now) && size < enoughCommits*need:
		s.target = 4 * max(size, need)
	case s.hurried(now) && size < log.Bytes/enoughSegments:
		s.target = 2 * size
	case !s.last.IsZero() && now.Sub(s.last) > slow:
		s.target = size / 2
	}
	s.last = now
}

// suits reports whether a file of the given size is near enough to the target.
func (s *sizer) suits(size, limit int64) bool {
	target := s.size(limit)
	return size >= max(MinSize, target/4) && size <= min(max(limit, target), 4*target)
}

// busy reports whether files of the largest size are filling quickly.
func (s *sizer) busy(now time.Time, limit int64) bool {
	return s.target >= limit && s.hurried(now)
}

// hurried reports whether the last file was taken only a moment ago.
func (s *sizer) hurried(now time.Time) bool { return !s.last.IsZero() && now.Sub(s.last) < quick }
