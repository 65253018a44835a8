//go:build !invariants

package errs

// CheckInvariants says whether this build checks invariants.
const CheckInvariants = false
