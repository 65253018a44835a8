package errs

// Require panics unless the invariant with the given number holds. The simulators are built
// with the tag "invariants". In any other build the checks are compiled away, as long as
// their callers test CheckInvariants first.
func Require(holds bool, invariant string) {
	if !holds {
		panic("lowtide: invariant " + invariant + " is broken")
	}
}
