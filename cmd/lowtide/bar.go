package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/mattn/go-isatty"

	"github.com/lowtide/lowtide/internal/salvage"
)

const (
	barWidth   = 30
	barRefresh = 100 * time.Millisecond
)

// bar shows progress on one line of a terminal, and nothing anywhere else.
type bar struct {
	terminal io.Writer // nil if there is none
	label    string
	drawn    time.Time
	width    int // of what is on the line
}

func newBar(f *os.File) bar {
	if isatty.IsTerminal(f.Fd()) {
		return bar{terminal: f}
	}
	return bar{}
}

// stage returns the function that moves the bar for one stage of the work.
func (b *bar) stage(label string) salvage.Progress {
	return func(done, total int64) {
		if b.terminal == nil || label == b.label && time.Since(b.drawn) < barRefresh {
			return
		}
		share := min(1, max(0, float64(done)/float64(max(1, total))))
		full := int(share * barWidth)
		line := fmt.Sprintf("%s [%s%s] %3.0f%%", label, strings.Repeat("=", full), strings.Repeat(" ", barWidth-full), 100*share)
		fmt.Fprintf(b.terminal, "\r%-*s", b.width, line)
		b.label, b.drawn, b.width = label, time.Now(), len(line)
	}
}

// clear leaves the line empty for what is printed next.
func (b *bar) clear() {
	if b.width > 0 {
		fmt.Fprintf(b.terminal, "\r%*s\r", b.width, "")
		b.width = 0
	}
}
