! Rank 1 waits for a message that nobody sends, and the others wait for rank 1.
program halo
    use mpi
    implicit none
    integer :: rank, error
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    if (rank == 1) call exchange_halo()
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call MPI_Finalize(error)
contains
    subroutine exchange_halo()
        integer :: cell
        call MPI_Recv(cell, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end subroutine
end program
