// Package secrets tests from outside that an encrypted node leaves nothing readable.
package secrets
