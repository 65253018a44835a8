package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// isFile reports whether the open file is the one that info describes.
func isFile(file *os.File, info fs.FileInfo) bool {
	own, err := file.Stat()
	return err == nil && os.SameFile(own, info)
}

// meansStdout reports whether -o names standard output, as "-" and /dev/stdout do.
func meansStdout(file string) bool {
	info, err := os.Stat(file)
	return file == pipe || err == nil && isFile(os.Stdout, info)
}

// openStream returns the stream that -o names, or nil for an ordinary file. A named pipe is
// opened before anything can fail, or its reader would wait for ever.
func openStream(file string) (*os.File, error) {
	if meansStdout(file) {
		return os.Stdout, nil
	}
	if info, _ := os.Stat(file); info != nil && info.Mode()&fs.ModeNamedPipe != 0 {
		return os.OpenFile(file, os.O_WRONLY, 0)
	}
	return nil, nil
}

// reportBeside keeps the report out of a backup's stream. It returns false if standard error
// goes there too, so that a warning would spoil the backup.
func (a *app) reportBeside(stream *os.File) (mayWarn bool) {
	if stream == nil {
		return true
	}
	info, err := stream.Stat()
	mayWarn = err != nil || !isFile(os.Stderr, info)
	switch {
	case stream != os.Stdout:
	case mayWarn:
		a.out.Reset(os.Stderr)
	default:
		a.out.Reset(io.Discard)
	}
	return mayWarn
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
