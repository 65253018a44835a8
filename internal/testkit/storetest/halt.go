package storetest

type halted struct{ cause error }

// Halt is an Env.Halt that ends only the call that Halts is making.
func Halt(cause error) { panic(halted{cause}) }

// Halts makes a call, and reports whether the store would have ended the process in it.
// The error is then the reason that it gave.
func Halts(call func() error) (ended bool, err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case halted:
			ended, err = true, value.cause
		default:
			panic(value)
		}
	}()
	return false, call()
}
