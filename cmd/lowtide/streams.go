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

// readBackup calls read with the backup that the first operand names, and adds that name to
// what is wrong with it.
func (a *app) readBackup(ctx context.Context, stage string, read func(io.Reader) error) (err error) {
	in, label := os.Stdin, "standard input"
	if a.args[0] != pipe {
		label = a.args[0]
		in, err = os.Open(label)
		if err != nil {
			return err
		}
		defer in.Close()
	}
	info, err := in.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory, %w", label, offline.ErrNotBackup)
	case isatty.IsTerminal(in.Fd()):
		return fmt.Errorf("%s is a terminal: give a backup's file, or pipe one in", label)
	case info.Mode().IsRegular():
		done, progress := int64(0), a.bar.stage(stage)
		err = read(io.TeeReader(in, watcher(func(p []byte) {
			done += int64(len(p))
			progress(done, info.Size())
		})))
	default:
		err = read(interruptible(ctx, in))
	}
	// The reader of a stream knows no file's name.
	damage, damaged := errors.AsType[*lowtide.CorruptError](err)
	if damaged && damage.File == "" || errors.Is(err, offline.ErrNotBackup) {
		return fmt.Errorf("%s: %w", label, err)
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
