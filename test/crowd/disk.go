package crowd

import (
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// beforeOperation is the disk's hook.
func (r *run) beforeOperation(op simdisk.Op) simdisk.Fault {
	if !op.Kind.Changes() {
		return simdisk.Fault{}
	}
	r.dawdle(2)
	r.takeImage(imageEvery)
	if op.Why == format.FlushCommit && r.flushesLeft.Add(-1) == 0 {
		r.flushFailed.Store(true)
		r.dawdle(10) // so that other commits come to wait for this flush
		return simdisk.Fault{Err: simdisk.ErrIO, Partial: r.pick(4)}
	}
	return simdisk.Fault{}
}

// slowDisk makes a flush take time to return. A simulated flush happens in an
// instant, so no write could otherwise come during a flush and yet miss it.
type slowDisk struct {
	*simdisk.Disk
	run  *run
	wrap func(vfs.File) vfs.File
}

func (d slowDisk) Open(name string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.Disk.Open(name, mode)
	if err != nil {
		return nil, err
	}
	file = slowFile{file, d.run}
	if d.wrap != nil {
		file = d.wrap(file)
	}
	return file, nil
}

func (d slowDisk) SyncDir(dir string, why vfs.Flush) error {
	defer d.run.dawdle(8)
	return d.Disk.SyncDir(dir, why)
}

type slowFile struct {
	vfs.File
	run *run
}

func (f slowFile) Sync(why vfs.Flush) error {
	defer f.run.dawdle(8)
	return f.File.Sync(why)
}
