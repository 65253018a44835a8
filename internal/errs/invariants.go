package errs

// Require panics unless the invariant with the given number holds.
func Require(holds bool, invariant string) {
	if !holds {
		panic("lowtide: invariant " + invariant + " is broken")
	}
}
