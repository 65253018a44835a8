package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/mattn/go-isatty"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/vfs"
)

// pipe as a FILE is standard input or output.
const pipe = "-"

// meansStdout reports whether -o names standard output, as "-" and /dev/stdout do.
func meansStdout(file string) bool { return file == pipe || vfs.LeadsTo(file, os.Stdout) }

// openStream returns the stream that -o names, or nil for an ordinary file. A named pipe is
// opened before anything can fail, or its reader would wait for ever.
func openStream(file string) (*os.File, error) {
	if meansStdout(file) {
		return os.Stdout, nil
	}
	info, err := os.Stat(file)
	if err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		return os.OpenFile(file, os.O_WRONLY, 0)
	}
	return nil, nil
}

// endStream flushes a stream that goes to a file, and closes a named pipe.
func endStream(stream *os.File) error {
	info, err := stream.Stat()
	if err == nil && info.Mode().IsRegular() {
		err = stream.Sync()
	}
	if stream == os.Stdout {
		return err
	}
	return errors.Join(err, stream.Close())
}

// backupInput is the backup that the first operand names.
type backupInput struct {
	io.Reader
	file  *os.File
	label string
}

// openBackup shows the reading of a file as a stage. The caller ends it with finish.
func (a *app) openBackup(ctx context.Context, stage string) (in backupInput, err error) {
	in.file, in.label = os.Stdin, "standard input"
	if a.args[0] != pipe {
		in.label = a.args[0]
		in.file, err = os.Open(in.label)
		if err != nil {
			return in, err
		}
	}
	info, err := in.file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf("%s is a directory, %w", in.label, offline.ErrNotBackup)
	case isatty.IsTerminal(in.file.Fd()):
		err = fmt.Errorf("%s is a terminal: give a backup's file, or pipe one in", in.label)
	case info.Mode().IsRegular():
		done, progress := int64(0), a.bar.stage(stage)
		in.Reader = io.TeeReader(in.file, watcher(func(p []byte) {
			done += int64(len(p))
			progress(done, info.Size())
		}))
	default:
		in.Reader = interruptible(ctx, in.file)
	}
	if err != nil {
		_ = in.finish(nil)
	}
	return in, err
}

// finish closes the file, and adds its name to what its reader, who knows none, has found wrong with it.
func (in backupInput) finish(err error) error {
	if in.file != os.Stdin {
		_ = in.file.Close() // it was only read
	}
	damage, damaged := errors.AsType[*lowtide.CorruptError](err)
	if damaged && damage.File == "" || errors.Is(err, offline.ErrNotBackup) {
		return fmt.Errorf("%s: %w", in.label, err)
	}
	return err
}

// watcher is a writer that cannot fail.
type watcher func([]byte)

func (w watcher) Write(p []byte) (int, error) {
	w(p)
	return len(p), nil
}

// interruptible returns a reader that gives up when ctx ends, even if in is a pipe that has
// stalled. The command can then clear up before it exits.
func interruptible(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{in}, make([]byte, 1<<20))
		w.CloseWithError(err)
	}()
	return r
}
