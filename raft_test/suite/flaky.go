package main

import (
	"bytes"
	"regexp"
	"slices"
)

// firstStack matches the stack of the goroutine that crashed a test.
var firstStack = regexp.MustCompile(`(?m)^goroutine \d+ .*\n(?:.+\n)+`)

// mayRetry reports whether a failure can be put down to the test's own timing.
func mayRetry(r result) bool {
	return slices.Contains(flaky, r.test) &&
		!bytes.Contains(r.output, []byte("a store is unhealthy")) &&
		!bytes.Contains(firstStack.Find(r.output), []byte("lowtide"))
}

// flaky lists the tests that have been seen to fail on raft's own InmemStore.
// Their timeouts are as short as 50 ms, so most need only a busy machine:
//
//	go run ./raft_test/suite -inmem -no-retry -count 25 -parallel 96
//
// A test belongs here only once it has failed with -inmem.
var flaky = []string{
	"TestEmitsLogStoreMetrics",
	"TestInmemTransportWriteTimeout",
	"TestNetworkTransport_AppendEntriesPipeline_CloseStreams",
	"TestNetworkTransport_AppendEntriesPipeline_MaxRPCsInFlight",
	"TestNetworkTransport_CloseStreams",
	"TestNetworkTransport_InstallSnapshot",
	"TestNetworkTransport_PooledConn",
	"TestRaft_AddKnownPeer",
	"TestRaft_AppendEntry",
	"TestRaft_ApplyConcurrent",
	"TestRaft_ApplyConcurrent_Timeout",
	"TestRaft_ApplyNonLeader",
	"TestRaft_AutoSnapshot",
	"TestRaft_Barrier",
	"TestRaft_BehindFollower",
	"TestRaft_CacheLogWithStoreError",
	"TestRaft_ClusterCanRegainStability_WhenNonVoterWithHigherTermJoin",
	"TestRaft_FollowerRemovalNoElection",
	"TestRaft_GetConfigurationNoBootstrap",
	"TestRaft_HasExistingState",
	"TestRaft_Integ",
	"TestRaft_JoinNode",
	"TestRaft_JoinNode_ConfigStore",
	"TestRaft_LeaderFail",
	"TestRaft_LeaderID_Propagated",
	"TestRaft_LeaderLeaseExpire",
	"TestRaft_LeadershipTransfer",
	"TestRaft_LeadershipTransferIgnoresNonvoters",
	"TestRaft_LeadershipTransferLeaderRejectsClientRequests",
	"TestRaft_LeadershipTransferLeaderReplicationTimeout",
	"TestRaft_LeadershipTransferToBehindServer",
	"TestRaft_LeadershipTransferToInvalidAddress",
	"TestRaft_LeadershipTransferToInvalidID",
	"TestRaft_LeadershipTransferToItself",
	"TestRaft_LeadershipTransferWithOneNode",
	"TestRaft_LeadershipTransferWithSevenNodes",
	"TestRaft_LeadershipTransferWithWrites",
	"TestRaft_LiveBootstrap",
	"TestRaft_LogStoreIsMonotonic",
	"TestRaft_NoRestoreOnStart",
	"TestRaft_NotifyCh",
	"TestRaft_PreVoteAvoidElectionWithPartition",
	"TestRaft_PreVoteMixedCluster",
	"TestRaft_PreVote_LeaderSpam",
	"TestRaft_PreVote_ShouldRejectNonLeader",
	"TestRaft_ProtocolVersion_RejectRPC",
	"TestRaft_ProtocolVersion_Upgrade_1_2",
	"TestRaft_ProtocolVersion_Upgrade_2_3",
	"TestRaft_ReJoinFollower",
	"TestRaft_RecoverCluster",
	"TestRaft_RemoveFollower",
	"TestRaft_RemoveFollower_SplitCluster",
	"TestRaft_RemoveLeader",
	"TestRaft_RemoveLeader_NoShutdown",
	"TestRaft_RemoveUnknownPeer",
	"TestRaft_RestartFollower_LongInitialHeartbeat",
	"TestRaft_RestoreSnapshotOnStartup_Monotonic",
	"TestRaft_SendSnapshotAndLogsFollower",
	"TestRaft_SendSnapshotFollower",
	"TestRaft_SingleNode",
	"TestRaft_SnapshotRestore",
	"TestRaft_SnapshotRestore_PeerChange",
	"TestRaft_SnapshotRestore_Progress",
	"TestRaft_TripleNode",
	"TestRaft_UserRestore",
	"TestRaft_UserSnapshot",
	"TestRaft_VerifyLeader",
	"TestRaft_VerifyLeader_Fail",
	"TestRaft_VerifyLeader_PartialConnect",
	"TestRaft_VerifyLeader_Single",
	"TestRaft_VoteNotGranted_WhenNodeNotInCluster",
	"TestRaft_VotingGrant_WhenLeaderAvailable",
	"TestRaft_runFollower_State_Transition",
	"TestRandomTimeout",
	"TestTransport_AppendEntriesPipeline",
	"TestTransport_InstallSnapshot",
}
