package offline

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASurveyAndTheStoreAgreeOnTheBarrier(t *testing.T) {
	w := newWorld(t, 1)
	w.append(1, 10, 10)
	w.append(20, 11, 10)
	survey, err := w.surveyOn(w.disk.Crash(), func(int64, int64) {})
	require.NoError(t, err)
	defer survey.Close()
	require.EqualValues(t, 20, w.store.Stats().Barrier)
	require.EqualValues(t, 20, survey.Marks.Barrier)
}
