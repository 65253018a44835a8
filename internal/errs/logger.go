package errs

import (
	"os"

	"github.com/hashicorp/go-hclog"
)

// LoggerOrStderr returns logger, or if that is nil one that writes warnings and errors to
// standard error, where raft's go by default.
func LoggerOrStderr(logger hclog.Logger) hclog.Logger {
	if logger != nil {
		return logger
	}
	return hclog.New(&hclog.LoggerOptions{Name: "lowtide", Level: hclog.Warn, Output: os.Stderr})
}
