package main

import (
	"io"
	"os"

	"github.com/mattn/go-isatty"
	"github.com/schollz/progressbar/v3"

	"github.com/lowtide/lowtide/internal/offline"
)

// bar shows progress on one line of a terminal, and nothing anywhere else.
type bar struct {
	terminal io.Writer // nil if there is none
	drawn    *progressbar.ProgressBar
	label    string
}

var ascii = progressbar.Theme{Saucer: "=", SaucerHead: ">", SaucerPadding: ".", BarStart: "[", BarEnd: "]"}

func newBar(f *os.File) bar {
	if isatty.IsTerminal(f.Fd()) {
		return bar{terminal: f}
	}
	return bar{}
}

// stage returns the function that moves the bar for one stage of the work.
func (b *bar) stage(label string) offline.Progress {
	const steps = 100 // it is drawn only when it moves
	return func(done, total int64) {
		if b.terminal == nil {
			return
		}
		if b.drawn == nil || label != b.label {
			b.clear()
			b.label = label
			b.drawn = progressbar.NewOptions(steps,
				progressbar.OptionSetWriter(b.terminal), progressbar.OptionSetDescription(escape(label, "", goEscape)),
				progressbar.OptionSetTheme(ascii), progressbar.OptionSetPredictTime(false))
		}
		// A total may be an estimate, and a bar that has been full moves no more.
		_ = b.drawn.Set(min(steps-1, int(steps*float64(done)/float64(max(1, total))))) // the work goes on without it
	}
}

// clear leaves the line empty for what is printed next.
func (b *bar) clear() {
	if b.drawn != nil {
		_ = b.drawn.Clear() // as in stage
		b.drawn = nil
	}
}
